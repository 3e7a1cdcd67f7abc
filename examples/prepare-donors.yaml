# latentia fit prepare-donors examples/data/gifts.csv --spec examples/prepare-donors.yaml
id: donor_id
date: date
amount: amount
people: {dataset: data/alumni.csv}
graduation_year: class_year
fiscal_year_start_month: 7
