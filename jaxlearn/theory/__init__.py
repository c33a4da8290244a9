"""Results of Börgers and Sarin (1997) and Izquierdo et al. (2007) for linear learning rules."""
