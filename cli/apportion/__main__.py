from apportion.main import main

main()
