# Makes aecast-relay@.service of aecast.service, so that the two keep the same sandbox.
# An instance is one of several relays on one port, and is named after its own metrics port.
s|^Description=.*|Description=aecast relay with metrics on port %i|
s|^After=.*|& aecast.service redis-server.service|
/^ExecStart=/s|aecast\.conf|relay.conf --reuse-port yes --metrics-port %i --unixsocket /run/aecast-%i/aecast.sock|
s|^RuntimeDirectory=.*|RuntimeDirectory=aecast-%i|
