# New York's Taxi and Limousine Commission: yellow, green and for-hire trip records.
extends: trips
columns: # the first that the file has
  pickup_time: [tpep_pickup_datetime, lpep_pickup_datetime, pickup_datetime]
  dropoff_time: [tpep_dropoff_datetime, lpep_dropoff_datetime, dropoff_datetime]
  pickup_zone: PULocationID
  dropoff_zone: DOLocationID
  fare: [fare_amount, base_passenger_fare]
time_zone: America/New_York
unknown_zones: [264, 265]
