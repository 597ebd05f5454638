source: temp.csv
id: key
time: sampling_time
day_first: false
aggregate: first
range: [1400, 1800]
target: last_temperature
labels: {source: temp.csv, target: Temperature, later_only: true}
join:
  - name: arc
    source: arc.csv
    range: [0, null]
    duration: [Arc heating start, Arc heating end]
    aggregate: [sum, mean, count]
  - {name: bulk, source: bulk.csv, empty: 0, unmatched: 0}
  - {name: wire, source: wire.csv, empty: 0, unmatched: 0}
  - {name: gas, source: gas.csv}
