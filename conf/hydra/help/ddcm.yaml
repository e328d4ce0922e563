app_name: ddcm
header: ""
footer: ""
template: |
  ddcm solves a dynamic discrete choice model of each person's day exactly, and simulates it.

  Usage: ddcm [-m] [SETTING=VALUE ...]

  Tasks
    task=simulate   (default) Draw days for a region's persons. Writes person_results.csv,
                    trips.csv, metrics.json and report.html to a new folder under runs/.

  Settings
    region=NAME_OR_FOLDER      sf25 (default), report14, city144, city1240, or a folder of tables
    persons=N                  only the N persons with the lowest identifier hashes
    days=N                     days to draw for each person (1)
    seed=N                     seed of the draws (0)
    expected=true              also write exact expected trips, flows and time use
    parameters=FILE            another parameter table
    +set.SEGMENT.NAME=VALUE    one row of the parameter table; the segment "all" is everyone
    batch_size=N               persons solved at a time (chosen to fit memory)
    hydra.run.dir=FOLDER       where to write; a sweep makes a folder in it for each job

  Model settings (a region's region.yaml gives their defaults, and otherwise these hold)
    model.step_minutes=15  model.day_start=03:00  model.duration_cap_minutes=105
    model.discount=1       model.precision=float32

  Examples
    ddcm
    ddcm region=city144 persons=500 days=10 seed=7
    ddcm region=my_city model.step_minutes=10 hydra.run.dir=runs/ten_minutes
    ddcm +set.all.car.constant=-4 +set.low_income.cost=-0.2
    ddcm -m +set.all.cost=-0.1,-0.2,-0.4 seed=0,1

  --cfg job prints the configuration, and --hydra-help lists Hydra's own options.
