"""Running a pod or a Job to completion."""
