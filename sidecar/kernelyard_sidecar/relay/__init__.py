"""File, package, terminal and kernel-request operations, which the operator relays from the API.

Each operation has its own WebSocket, at /relay/OPERATION. Text messages are JSON, and binary messages are content.
The first message has the operation's arguments. Any reply may be `{"refused": {status, reason, message}}`.
"""
