# latentia fit impute examples/data/survey.csv --spec examples/impute.yaml
columns: [academic, competent, recommend, overall, owe_success, impact, connected, says_us]
max_missing: 3
