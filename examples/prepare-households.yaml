# latentia fit prepare-households examples/data/trips.csv --spec examples/prepare-households.yaml
id: household
where: purpose == 'work'
distance: miles
mode: mode
groups:
  car_miles: [car, taxi]
households: {dataset: data/homes.csv}
