"""The numbers of a report: what is compared with what, what is chosen, and the means over seeds."""
