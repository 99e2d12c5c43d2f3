# COLLECTOR_ACCESS=open: the receiver takes data from whoever reaches it.
extensions: {}
