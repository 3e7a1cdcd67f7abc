# latentia fit choice-search examples/data/commuters.csv --spec examples/choice-search.yaml
id: person
choice: choice
alternatives:
  bus: {}
  rail: {}
  car: {available: car_available}
attributes:
  asc_rail: {rail: 1}
  asc_car: {car: 1}
  time: {bus: time_bus, rail: time_rail, car: time_car}
  cost: {bus: cost_bus, rail: cost_rail, car: cost_car}
cost: cost
candidates:
  membership: [income]
signs: {time: negative, cost: negative}
max_classes: 2
draws: 128
budget: {specifications: 30}
