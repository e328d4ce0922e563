from ddcm_jax.cli import main

main()
