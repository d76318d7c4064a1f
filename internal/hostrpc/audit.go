package hostrpc

import "github.com/hearth-sandbox/hearth/internal/guest/wire"

// SecretUse is the audit action of a secret that the gateway has put into a request.
const SecretUse = "secret.use"

// CallActions has the audit action of each call to a guest that has one.
// With SecretUse, they are all that a relay takes from a joined host.
var CallActions = map[wire.Op]string{
	wire.OpExec:    "command.run",
	wire.OpSignal:  "command.signal",
	wire.OpWrite:   "file.write",
	wire.OpExtract: "directory.write",
	wire.OpMove:    "file.move",
	wire.OpRemove:  "file.remove",
	wire.OpMkdir:   "directory.make",
}
