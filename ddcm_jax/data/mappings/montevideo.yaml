# The Encuesta de Movilidad del Área Metropolitana de Montevideo of 2016, as it was published.
# You supply segments.csv, which gives each census segment a zone and coordinates.
# To read another household survey, start from a copy of this file.
files:
  households: Base Hogar Habitos.csv
  persons: Base Personas.csv
  trips: Base Viajes.csv
keys: {household: NFORM, person: nnper}
missing: {VF5: ["88,88", "99,99"], VF6: ["88,88", "99,99"], origen: 99, proposito: 99}
day_start: "04:00"

zones: {file: segments.csv, place: segment, zone: zone, x: x, y: y, crs: "EPSG:32721"}

persons:
  home: codseghogar
  weight: wcal0
  age: EDAD
  surveyed: {E19: [1, 2]}
  travelled: {E19: 1}
  columns: {female: {SEXO: 2}, worker: {E8: 1}, works_at_home: {E12: 1}, student: {E3: 1}}

vehicles:
  car: {when: {D1G: 1}}
  moto: {when: {D1F: 1}}
  bike: {when: {D1E: 1}}

trips:
  number: nvj
  depart: VF5
  arrive: VF6
  clock: H.MM
  origin: codsegorigen
  destination: codsegproposito
  from_activity: origen
  activity: proposito
  mode: modoprincipal

activities:
  home: {codes: 1}
  work: {codes: 2, agenda: yes}
  school: {codes: 5, agenda: yes}
  shop: {codes: [6, 7]}
  errand: {codes: [3, 4, 8, 16]}
  leisure: {codes: [9, 10, 13, 15], min_minutes: 15}
  escort: {codes: [11, 12, 14]}

modes:
  car: {codes: 8, vehicle: car}
  moto: {codes: 10, vehicle: moto}
  bike: {codes: 2, vehicle: bike}
  passenger: {codes: [7, 9]}
  taxi: {codes: [4, 5, 6]}
  bus: {codes: [11, 12, 13, 14]}
  walk: {codes: [0, 1]}
  other: {codes: [3, 15]}
