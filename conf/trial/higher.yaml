# @package _global_
actual:
  scale: 1.3
