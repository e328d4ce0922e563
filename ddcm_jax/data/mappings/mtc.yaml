# ActivitySim's files under the names of the MTC model. Start your own with "extends: mtc".
# Speeds, costs, ride-hail fares and sizes follow ActivitySim's prototype_mtc example.
# Access times, limits, opening hours and agendas are assumed. Money is in dollars.
files:
  skims: ["*.omx", "*.omxz", "*.OMX"]
  land_use: land_use.*
  households: households.*
  persons: persons.*
  survey_persons: "**/survey_persons.*"
  survey_tours: "**/survey_tours.*"
  survey_trips: "**/survey_trips.*"
  survey_participants: "**/survey_joint_tour_participants.*"

columns: # the first that the table has
  zone: [TAZ, zone_id]
  subzone: MAZ
  x: x
  y: y
  household: [household_id, HHID]
  home: [home_zone_id, MAZ, TAZ]
  person: [person_id, PERID]
  age: [age, AGEP]
  income: [income, hincp]

periods: {EA: "03:00", AM: "06:00", MD: "10:00", PM: "15:00", EV: "19:00"}
kilometres: {DIST: 1.609}

modes:
  car:
    vehicle: car
    minutes: {SOV_TIME: 1, constant: 5}
    cost: # tolls and parking are in cents. A trip pays for half an hour of parking at each end.
      - {SOV_DIST: 0.1829}
      - {SOV_BTOLL: 0.01, origin.PRKCST: 0.005, destination.PRKCST: 0.005, optional: yes}
  passenger:
    minutes: {HOV2_TIME: 1, constant: 5}
    cost: # a share of 1 in 1.75
      {HOV2_BTOLL: 0.005714, origin.PRKCST: 0.002857, destination.PRKCST: 0.002857, optional: yes}
  ride_hail:
    minutes: {HOV2_TIME: 1}
    wait: {constant: 5}
    cost:
      - {HOV2_DIST: 1.33, HOV2_TIME: 0.24, constant: 2.2, minimum: 7.2}
      - {HOV2_BTOLL: 0.01, optional: yes}
  walk:
    minutes: {DISTWALK: 20}
    longest_minutes: 60
  bike:
    vehicle: bike
    minutes: {DISTBIKE: 5, constant: 2}
    longest_minutes: 60
  bus: # transit times are in hundredths of a minute, and fares in cents
    minutes: {WLK_LOC_WLK_TOTIVT: 0.01, WLK_LOC_WLK_WAUX: 0.01, constant: 6}
    wait: {WLK_LOC_WLK_IWAIT: 0.01, WLK_LOC_WLK_XWAIT: 0.01}
    cost: {WLK_LOC_WLK_FAR: 0.01}
    fill_diagonal: no
  # The first matrix says where there is a path. KEYIVT is the time on the mode's own lines, and
  # where it is 0 the best path only takes buses.
  tram:
    minutes: {WLK_LRF_WLK_KEYIVT: 0, WLK_LRF_WLK_TOTIVT: 0.01, WLK_LRF_WLK_WAUX: 0.01, constant: 8}
    wait: {WLK_LRF_WLK_IWAIT: 0.01, WLK_LRF_WLK_XWAIT: 0.01}
    cost: {WLK_LRF_WLK_FAR: 0.01}
    fill_diagonal: no
  rail:
    minutes: {WLK_HVY_WLK_KEYIVT: 0, WLK_HVY_WLK_TOTIVT: 0.01, WLK_HVY_WLK_WAUX: 0.01, constant: 10}
    wait: {WLK_HVY_WLK_IWAIT: 0.01, WLK_HVY_WLK_XWAIT: 0.01}
    cost: {WLK_HVY_WLK_FAR: 0.01}
    fill_diagonal: no

activities:
  shop: {opens: "07:00", closes: "22:00", min_minutes: 15, size: {RETEMPN: 1}}
  eat: {opens: "06:00", closes: "23:00", min_minutes: 30, size: {RETEMPN: 0.742, HEREMPN: 0.258}}
  errand: {opens: "07:00", closes: "21:00", min_minutes: 15, size: {RETEMPN: 0.482, HEREMPN: 0.518}}
  leisure:
    opens: "05:00"
    closes: "24:00"
    min_minutes: 30
    size: {TOTHH: 0.252, RETEMPN: 0.212, HEREMPN: 0.272, OTHEMPN: 0.165}

vehicles: # without an entry, everybody has one
  car: {column: [auto_ownership, VEHICL, VEH, cars], from_age: 16}

segments: {low_income: 0, high_income: 30000} # the income at which each begins

roles: # a person has the first that fits
  full_time:
    when: {pemploy: 1}
    unless: {work_from_home: yes}
    column: workplace_zone_id
    size: {TOTEMP: 1}
    impedance_minutes: 15
    agenda: [{activity: work, earliest_start: "07:00", latest_start: "10:00", minutes: 420}]
  university:
    when: {pstudent: 2}
    column: school_zone_id
    size: {COLLFTE: 0.592, COLLPTE: 0.408}
    impedance_minutes: 15
    agenda: [{activity: school, earliest_start: "08:00", latest_start: "12:00", minutes: 240}]
  pupil:
    when: {pstudent: 1}
    column: school_zone_id
    size: {AGE0519: 1, HSENROLL: 1}
    impedance_minutes: 4
    agenda: [{activity: school, earliest_start: "07:30", latest_start: "08:45", minutes: 360}]
  part_time:
    when: {pemploy: 2}
    unless: {work_from_home: yes}
    column: workplace_zone_id
    size: {TOTEMP: 1}
    impedance_minutes: 10
    agenda: [{activity: work, earliest_start: "07:00", latest_start: "14:00", minutes: 240}]

survey:
  period_minutes: 60 # the unit of depart, start and end
  period_zero: "00:00"
  agenda: [work, school, escort]
  activities:
    home: home
    work: work
    school: [school, univ]
    escort: escort
    shop: shopping
    eat: [eatout, atwork]
    errand: othmaint
    leisure: [social, othdiscr]
  modes:
    car: [DRIVEALONEFREE, DRIVEALONEPAY]
    passenger: [SHARED2FREE, SHARED2PAY, SHARED3FREE, SHARED3PAY]
    ride_hail: [TAXI, TNC_SINGLE, TNC_SHARED]
    walk: WALK
    bike: BIKE
    bus: [WALK_LOC, WALK_EXP, DRIVE_LOC, DRIVE_EXP]
    tram: [WALK_LRF, DRIVE_LRF]
    rail: [WALK_HVY, WALK_COM, DRIVE_HVY, DRIVE_COM]
