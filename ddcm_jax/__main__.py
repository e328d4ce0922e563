from ddcm_jax.cli.entry import main

main()
