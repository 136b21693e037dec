"""Receives WebSocket messages that may be either text or binary."""

from starlette.websockets import WebSocket, WebSocketDisconnect


async def receive_payload(socket: WebSocket) -> str | bytes:
    message = await socket.receive()
    if message["type"] == "websocket.disconnect":
        raise WebSocketDisconnect(message["code"])
    payload: str | bytes = message["bytes"] if message.get("text") is None else message["text"]
    return payload
