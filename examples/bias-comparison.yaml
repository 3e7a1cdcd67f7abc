# latentia fit bias-comparison examples/data/survey.csv --spec examples/bias-comparison.yaml
items: [academic, competent, recommend, overall, owe_success, impact, connected, says_us]
outcomes:
  - {response: donor, family: logistic}
  - {response: average_amount, family: log-normal, where: donor}
stepwise: true
