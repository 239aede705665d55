from femtowatch.cli import main

main()
