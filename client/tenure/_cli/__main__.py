from tenure._cli.app import main

main()
