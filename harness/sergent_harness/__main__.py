from sergent_harness.cli import main

main()
