from pubsub_cli.main import main

main()
