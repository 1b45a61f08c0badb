# The IPv4 addresses that a sandbox cannot reach when denyEgress is false.
- 10.0.0.0/8
- 100.64.0.0/10
- 168.63.129.16/32 # Azure's platform address
- 169.254.0.0/16 # Cloud metadata
- 172.16.0.0/12
- 192.0.0.0/24
- 192.168.0.0/16
- 198.18.0.0/15
- 224.0.0.0/3 # Multicast, and the reserved range that some clusters give to pods
