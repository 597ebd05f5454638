"""The whole job from Python, without Airflow. The command line calls the same functions."""
