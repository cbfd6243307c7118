"""The yardstick: an aiohttp pass-through that does nothing else. Arguments: its port and the oracle's URL."""

import sys

import aiohttp
import uvloop
from aiohttp import web


async def build(upstream):
    session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), cookie_jar=aiohttp.DummyCookieJar())

    async def forward(request):
        sent = {"Content-Type": request.content_type}
        async with session.post(upstream + request.path, data=await request.read(), headers=sent) as reply:
            return web.Response(status=reply.status, body=await reply.read(), content_type=reply.content_type)

    app = web.Application(client_max_size=2**25)
    app.router.add_post("/v1/systemone", forward)
    return app


if __name__ == "__main__":
    web.run_app(
        build(sys.argv[2]), host="127.0.0.1", port=int(sys.argv[1]), access_log=None, loop=uvloop.new_event_loop()
    )
