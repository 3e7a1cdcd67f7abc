# latentia fit join examples/data/answers.csv --spec examples/join.yaml
with: data/giving.csv
on: id
