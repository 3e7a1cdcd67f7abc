# latentia fit gaussian-mixture examples/data/households.csv --spec examples/gaussian-mixture.yaml
id: household
columns: [car_miles, other_miles]
segments: 4
weights: weight
profile: [income, vehicles]
zone: ring
home: [latitude, longitude]
