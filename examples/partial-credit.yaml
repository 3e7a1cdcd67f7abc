# latentia fit partial-credit examples/data/survey.csv --spec examples/partial-credit.yaml
id: id
items: [academic, competent, recommend, overall, owe_success, impact, connected, says_us]
