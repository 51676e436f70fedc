// Command outside is a user's program: it reclusters a table, and follows a row through a map.
package main

import (
	"context"
	"fmt"
	"log"
	"os"

	_ "github.com/rowremap/remap/cloud"
	_ "github.com/rowremap/remap/counts"
	_ "github.com/rowremap/remap/coverage"
	"github.com/rowremap/remap/job"
	"github.com/rowremap/remap/rowmap"
	_ "github.com/rowremap/remap/simd"
	"github.com/rowremap/remap/sweep"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func main() {
	ctx := context.Background()
	options := job.ReclusterOptions{CommitOptions: job.CommitOptions{Table: os.Args[1]}, By: []string{"num"}, TargetRows: 1000}
	fmt.Println(must(job.Recluster(ctx, options)).Status)

	labels := must(rowmap.Open(ctx, os.Args[2]))
	defer labels.Close()
	translator := must(sweep.New(sweep.Options{}, must(sweep.Partition(labels, nil, []uint32{6, 7, 8, 9}))))
	addresses := []uint64{sweep.Address(2, 10)}
	if err := translator.Batch(ctx, addresses, addresses); err != nil {
		log.Fatal(err)
	}
	fmt.Println(sweep.Split(addresses[0]))
}
