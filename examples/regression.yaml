# latentia fit regression examples/data/survey.csv --spec examples/regression.yaml
response: donor
family: logistic
terms: [academic, owe_success, impact, says_us]
stepwise: true
validation: {share: 0.25}
