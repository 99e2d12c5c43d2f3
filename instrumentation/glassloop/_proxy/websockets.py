"""Pass a websocket through, message by message. What goes over it is not watched."""

import asyncio

import aiohttp
from aiohttp import WSMsgType, web
from multidict import CIMultiDict
from yarl import URL

from glassloop._proxy import forwarding
from glassloop._proxy.routing import Upstream

_Socket = web.WebSocketResponse | aiohttp.ClientWebSocketResponse
# A close frame may not carry these codes, which mean that there was no code, or no frame.
_NO_CODE = (0, 1005)


class _HandshakeRefused(Exception):
    def __init__(self, relayed: web.StreamResponse) -> None:
        self.relayed = relayed


def is_websocket(request: web.BaseRequest) -> bool:
    return request.headers.get("upgrade", "").lower() == "websocket"


async def pass_websocket(
    request: web.BaseRequest, connector: aiohttp.BaseConnector, upstream: Upstream, url: str, limit: int
) -> web.StreamResponse:
    accepted: CIMultiDict[str] = CIMultiDict()

    async def shake_hands(sent: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
        """Without this, aiohttp would follow a redirect, and would drop a refusal's body."""
        response = await send(sent)
        if response.status != 101:
            async with response:
                raise _HandshakeRefused(await forwarding.relay(request, response))
        accepted.extend(_without_handshake(forwarding.end_to_end(response.raw_headers)))
        return response

    offered = ",".join(request.headers.getall("sec-websocket-protocol", ()))
    async with forwarding.make_session(connector, middlewares=(shake_hands,)) as session:
        try:
            theirs = await session.ws_connect(
                URL(url, encoded=True),
                headers=_without_handshake(forwarding.upstream_headers(request)),
                protocols=[name.strip() for name in offered.split(",") if name.strip()],
                autoping=False,
                max_msg_size=limit,
                proxy=forwarding.proxy_for(upstream),
            )
        except _HandshakeRefused as refusal:
            return refusal.relayed
        except (aiohttp.ClientError, TimeoutError) as error:
            raise forwarding.unreachable(upstream, error) from None
        async with theirs:
            protocols = [theirs.protocol] if theirs.protocol else []
            ours = web.WebSocketResponse(protocols=protocols, autoping=False, compress=False, max_msg_size=limit)
            ours.headers.extend(accepted)
            await ours.prepare(request)
            await asyncio.gather(_pump(ours, theirs), _pump(theirs, ours), return_exceptions=True)
            return ours


def _without_handshake(headers: CIMultiDict[str]) -> CIMultiDict[str]:
    return CIMultiDict([pair for pair in headers.items() if not pair[0].lower().startswith("sec-websocket-")])


async def _pump(source: _Socket, target: _Socket) -> None:
    code, reason = int(aiohttp.WSCloseCode.GOING_AWAY), ""
    try:
        while True:
            message = await source.receive()
            if message.type is WSMsgType.TEXT:
                await target.send_str(message.data)
            elif message.type in (WSMsgType.BINARY, WSMsgType.PING, WSMsgType.PONG):
                await target.send_frame(bytes(message.data), message.type)
            else:
                if message.type is WSMsgType.CLOSE:
                    code, reason = 1000 if message.data in _NO_CODE else message.data, message.extra or ""
                return
    finally:
        await target.close(code=code, message=reason.encode())
