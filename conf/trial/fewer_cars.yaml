# @package _global_
cars: 800
