// Command rowmapgen writes row maps.
package main

import "github.com/rowremap/remap/internal/cli"

func main() { cli.Main(cli.Rowmapgen) }
