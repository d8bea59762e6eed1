module podspy.test

go 1.13
