package sweep_test

import (
	"context"
	"fmt"
	"log"

	"github.com/rowremap/remap/rowmap"
	"github.com/rowremap/remap/sweep"
)

func Example() {
	ctx := context.Background()
	labels, err := rowmap.Open(ctx, "../testdata/formats/map_v1.lance")
	if err != nil {
		log.Fatal(err)
	}
	defer labels.Close()
	// The map notes its sources; the four destinations get the ids 6 to 9.
	recluster, err := sweep.Partition(labels, nil, []uint32{6, 7, 8, 9})
	if err != nil {
		log.Fatal(err)
	}
	translator, err := sweep.New(sweep.Options{}, recluster)
	if err != nil {
		log.Fatal(err)
	}
	addresses := []uint64{sweep.Address(2, 10), sweep.Address(50, 3)}
	if err := translator.Batch(ctx, addresses, addresses); err != nil {
		log.Fatal(err)
	}
	for _, address := range addresses {
		fmt.Println(sweep.Split(address))
	}
	// Output:
	// 8 2293
	// 50 3
}
