# latentia fit score examples/data/newcomers.csv --spec examples/score.yaml
# Run donor-mixture.yaml first, which makes this alias.
model: donors
