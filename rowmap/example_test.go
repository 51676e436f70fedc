package rowmap_test

import (
	"bytes"
	"context"
	"fmt"
	"log"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/rowremap/remap/rowmap"
)

func Example() {
	ctx := context.Background()
	var file bytes.Buffer // or rowmap.Create for a path
	writer, err := rowmap.NewWriter(&file, rowmap.Options{
		Sources:      []rowmap.Source{{ID: 7, Rows: 5, Deleted: roaring.BitmapOf(2)}},
		Destinations: 2,
	})
	if err != nil {
		log.Fatal(err)
	}
	if err := writer.Write([]uint16{1, 0, 1, 1}); err != nil { // one for each live row
		log.Fatal(err)
	}
	if err := writer.Close(); err != nil {
		log.Fatal(err)
	}

	reader, err := rowmap.NewReader(ctx, rowmap.InMemory("example", file.Bytes()), rowmap.ReadOptions{})
	if err != nil {
		log.Fatal(err)
	}
	var block rowmap.Block
	if err := reader.ReadBlock(ctx, 0, &block); err != nil {
		log.Fatal(err)
	}
	fmt.Println(reader.Counts().Totals(), block.Labels[0], block.Deleted(2))
	// Output: [1 3] 1 true
}
