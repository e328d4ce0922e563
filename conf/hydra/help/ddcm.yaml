app_name: ddcm
header: ""
footer: ""
template: |
  ddcm solves a dynamic discrete choice model of each person's day exactly or learns it,
  simulates it, estimates it and compares scenarios. It also simulates a ride-hailing fleet
  and trains its dispatcher.
  Each run writes to a new folder under runs/.

  Usage: ddcm [-m] [SETTING=VALUE ...]

  Tasks
    task=simulate   (default) Draw days for a region's persons. Writes person_results.csv,
                    trips.csv, metrics.json and report.html.
    task=learn      Learn the day's values, or a fleet's dispatcher. Writes checkpoint.npz,
                    curves.csv, metrics.json and report.html.
    task=estimate   Fit the parameters to diaries. Writes parameters.csv, covariance.csv,
                    validation.csv, metrics.json and report.html.
    task=compare_estimates   Test the estimations in runs=[FOLDER,FOLDER] against the first.
    task=calibrate  Move constants until trips match targets=FILE. Writes parameters.csv.
    task=accessibility   Write the day's logsum by home zone, and by home and work zone.
    task=compare    Set a scenario against the region. Writes exact changes in trips and
                    welfare, elasticities.csv, metrics.json and report.html.
    task=dispatch   Play a fleet's days. Writes day_results.csv, zone_results.csv, metrics.json
                    and report.html.
    task=import_region   Make a region's folder from ActivitySim's files, or a household survey.
    task=import_fleet    Make a fleet's folder from trip records.
    task=make_fleet      Make a fleet's folder from a region's expected ride-hail trips.
    task=summarize  Gather a sweep's runs into tables and a chart, with intervals over seeds.

  Settings
    region=NAME_OR_FOLDER      sf25 (default), report14, city144, city1240, or a folder of tables
    persons=N                  only the N persons with the lowest identifier hashes, with
                               their weights scaled to the whole region's
    days=N                     days to draw for each person (1)
    seed=N                     seed of the draws (0)
    expected=true              also write exact expected trips, flows and time use
    by=[purpose,COLUMN]        split expected flows, validation or welfare by columns of persons
    checkpoint=PATH            simulate with learned values: a checkpoint, or its run's folder
    parameters=FILE            another parameter table
    +set.SEGMENT.NAME=VALUE    one row of the parameter table; the segment "all" is everyone
    export=[omx,matsim,activitysim]   also write the days for those tools
    export=geojson             also write the results by zone, for a GIS; most tasks take it
    format=parquet             write tables as Parquet, not CSV
    batch_size=N               persons solved at a time (chosen to fit memory)
    hydra.run.dir=FOLDER       where to write; a sweep makes a folder in it for each job.
                               Repeat a broken run's command with its folder, and it resumes
    overwrite=true             replace another run's results there
    profile=true               also write a trace, of the kernels' first profile_seconds=S

  Sweeps and devices (a run uses every device that JAX sees)
    experiment=NAME            day_parameters, day_learners, fleet_sizes, fleet_robustness
                               or fleet_ppo
    hydra/launcher=gpus gpus=N     one worker for each GPU
    hydra/launcher=slurm       a Slurm job array, with hydra.launcher.partition=NAME
    hosts.coordinator=ADDRESS:PORT  hosts.count=N  hosts.index=N     one run on several hosts,
    hosts.detect=true          or as Slurm, MPI or a TPU describes them
    hosts.certificate=FILE  hosts.key=FILE  hosts.authority=FILE     mutual TLS between them

  Model settings (a region's region.yaml gives their defaults, and otherwise these hold)
    model.resolution_minutes=10   how finely continuous time is computed
    model.step_minutes=N       use a grid of steps instead. Learners and discounting always do,
                               with 15 minutes unless this is set
    model.day_start=03:00  model.duration_cap_minutes=105  model.discount=1  model.precision=float32

  Learning
    learner=NAME               neural (default), ppo_day: one network for everyone
                               td, td_post, fqi: linear weights for each person
                               ppo_zone (best), ppo_atomic: a dispatcher for one fleet
                               ppo_city: one for any fleet; checkpoint=learned gives it a start
                               ppo_feng, ppo_feng_cpu, ppo_slides: the published method
    learner.SETTING=VALUE      `ddcm learner=NAME --cfg job` lists them
    train.episodes=N  train.iterations=N  train.seconds=S     the first to run out ends training
    seeds=[0,1,2]              train several seeds side by side, each into its own folder
    tensorboard=FOLDER         log the training there
    evaluate.persons=N         persons to compare with the exact model (64); 0 for none

  Estimating
    diaries=FILE               in place of the region's own
    estimate.from_zeros=true   start the free parameters at 0, not at the table's values
    estimate.max_move_minutes=60   how far a departure may move to fit the rules
    estimate.standard_errors=auto  or exact, simulated or none
    estimate.holdout=0.25      leave out this share of households, and score them afterwards
    estimate.starts=N          starting points to try (5 with latent classes, and else 1)
    estimate.partial_diaries=false   skip a diary that breaks a rule, not just that part of it
    estimate.iterations=500

  Comparing
    scenario=NAME_OR_FOLDER    cordon_toll, faster_bus, or a second region
    edit.NAME.KEY=VALUE        an edit of skims, sizes or opening hours. Its keys are change,
                               mode, period, origin, destination, into, activity, zone, scale,
                               shift, value, opens and closes
    covariance=FILE            from task=estimate, for standard errors
    all_errors=true            for every row, not only the headline figures
    elasticities=false         skip those

  Accessibility
    accessibility.segment=NAME  accessibility.vehicles=[car,bike]     the kind of person
    accessibility.activity=work  accessibility.minutes=480            their working day,
    accessibility.earliest_start=07:00  accessibility.latest_start=09:00
    accessibility.pairs=false  or none

  Fleets
    fleet=NAME_OR_FOLDER       five_region (default), manhattan, or a folder of tables
    cars=N                     another size of fleet
    policy=NAME                greedy (default), random, lookahead, fluid, mpc or learned;
                               or give checkpoint=PATH
    days=N                     days to evaluate on (1000)
    model.patience=5  model.objective=matches (or fare)  model.empty_cost=0
    evaluate.upper_bound=false  evaluate.baselines=false      skip those
    evaluate.hindsight=true    also bound each day's reward, with its requests known
    forecast=FLEET             the demand that the policy is told
    actual.scale=1.3  actual.shift_minutes=30     play more or later demand than it is told
    replay=true                play the fleet's recorded days

  Importing (hydra.run.dir becomes the new region or fleet)
    source=PATH                a model's or survey's folder; or trip records
    mapping=NAME_OR_FILE       mtc (default) or montevideo for a region;
                               trips (default) or tlc for records
    demand.start=07:00  demand.end=10:00  demand.period_minutes=60  demand.scale=1
    demand.groups=FILE         a table of zone and group
    weekdays=[mon,tue]         the days of the records to use (all)
    replay_share=0.2           the share of dates that are kept for replay, not for the rates
    mode=NAME                  whose trips make_fleet takes (ride_hail)

  Summarizing
    sweep=FOLDER               the runs to gather
    metric=NAME                the key of metrics.json to print and chart
    baseline=SETTING=VALUE     also compare the other runs with these, seed by seed

  Examples
    ddcm
    ddcm region=city144 persons=500 days=10 seed=7
    ddcm region=my_city model.resolution_minutes=5 hydra.run.dir=runs/finer
    ddcm +set.all.car.constant=-4 +set.low_income.cost=-0.2
    ddcm -m +set.all.cost=-0.1,-0.2,-0.4 seed=0,1
    ddcm task=learn region=city144 hydra.run.dir=runs/network
    ddcm region=city144 persons=20000 checkpoint=runs/network
    ddcm -m task=learn persons=64 learner=td,td_post seed=0,1,2 hydra.sweep.dir=runs/both
    ddcm task=summarize sweep=runs/both baseline=learner=td
    ddcm task=estimate hydra.run.dir=runs/fit
    ddcm task=compare scenario=faster_bus parameters=runs/fit/parameters.csv
    ddcm -m task=compare scenario=cordon_toll edit.toll.shift=2,5,10
    ddcm task=compare edit.late.change=hours edit.late.activity=shop edit.late.closes=24:00
    ddcm task=import_region source=my_model/data hydra.run.dir=my_city
    ddcm task=import_fleet source=yellow.parquet mapping=tlc hydra.run.dir=my_fleet
    ddcm task=dispatch policy=fluid
    ddcm experiment=fleet_sizes
    ddcm task=learn learner=ppo_zone train.seconds=60

  --cfg job prints the configuration, and --hydra-help lists Hydra's own options.
