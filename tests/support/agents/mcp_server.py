from common import stock, weather
from mcp.server.mcpserver import MCPServer

server = MCPServer("shop")
server.add_tool(weather)
server.add_tool(stock)
server.run()
