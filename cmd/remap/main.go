// Command remap keeps a Lance table's indexes when its rows move.
package main

import (
	_ "github.com/rowremap/remap/cloud"
	"github.com/rowremap/remap/internal/cli"
)

func main() { cli.Main(cli.Remap) }
