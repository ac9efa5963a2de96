from thaw_client.cli import main

main()
