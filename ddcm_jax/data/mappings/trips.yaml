# Trip records with plain column names. Start your own with "extends: trips".
columns:
  pickup_time: pickup_time
  dropoff_time: dropoff_time
  pickup_zone: pickup_zone
  dropoff_zone: dropoff_zone
  fare: fare
  seconds: [trip_seconds, duration_seconds] # read if the times are rounded
  minutes: [trip_minutes, duration_minutes]
longest_minutes: 180
