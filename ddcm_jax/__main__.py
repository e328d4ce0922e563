from ddcm_jax.cli.main import main

main()
