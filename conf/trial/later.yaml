# @package _global_
actual:
  shift_minutes: 30
