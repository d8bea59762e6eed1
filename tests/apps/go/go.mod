module podspy.test/app

go 1.24
