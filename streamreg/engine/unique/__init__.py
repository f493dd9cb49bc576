"""`--unique`: takes each value of some columns once."""
