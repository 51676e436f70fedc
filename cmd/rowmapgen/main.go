// Command rowmapgen writes row maps.
package main

import (
	_ "github.com/rowremap/remap/cloud"
	"github.com/rowremap/remap/internal/cli"
)

func main() { cli.Main(cli.Rowmapgen) }
