// Command codec converts between Lance files and Arrow IPC files for the interop tests.
//
//	codec read  LANCE ARROW SEED
//	codec write ARROW LANCE VERSION
//
// Reading takes the rows in pieces of random length, last piece first. Writing
// makes a page of each batch.
package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"

	"github.com/apache/arrow-go/v18/arrow"
	arrowarray "github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/ipc"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/lance/lancefile"
	"github.com/rowremap/remap/internal/store"
)

func main() {
	if err := run(os.Args[1], os.Args[2], os.Args[3], os.Args[4]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(command, from, to, option string) error {
	convert := map[string]func(from, option string) ([]byte, error){"read": read, "write": write}[command]
	converted, err := convert(from, option)
	if err != nil {
		return err
	}
	return os.WriteFile(to, converted, 0o666)
}

func read(path, seedText string) ([]byte, error) {
	ctx := context.Background()
	seed, seedErr := strconv.ParseUint(seedText, 10, 64)
	file, _, err := lancefile.OpenAt(ctx, store.Local{}, path)
	if err := cmp.Or(seedErr, err); err != nil {
		return nil, err
	}
	columns, err := file.Columns()
	if err != nil {
		return nil, err
	}
	fields, arrays := make([]arrow.Field, len(columns)), make([]arrow.Array, len(columns))
	for i, t := range columns {
		column, err := file.OpenColumn(ctx, columns, i)
		if err != nil {
			return nil, err
		}
		column.KeepSymbols = seed%2 == 0
		rows, err := readInPieces(ctx, column, file.Rows, rand.New(rand.NewPCG(seed, uint64(i))))
		if err != nil {
			return nil, err
		}
		fields[i] = t.ArrowField()
		if arrays[i], err = rows.ToArrow(); err != nil {
			return nil, err
		}
	}
	var out bytes.Buffer
	schema := arrow.NewSchema(fields, nil)
	writer := ipc.NewWriter(&out, ipc.WithSchema(schema))
	err = errors.Join(writer.Write(arrowarray.NewRecordBatch(schema, arrays, file.Rows)), writer.Close())
	return out.Bytes(), err
}

func readInPieces(ctx context.Context, column *lancefile.Column, end int64, random *rand.Rand) (*array.Array, error) {
	var pieces []*array.Array
	for end > 0 {
		n := min(end, 1+random.Int64N(1<<random.IntN(17)))
		piece, half := array.New(column.Type), n/2
		if err := column.Read(ctx, piece, end-n, int(half)); err != nil {
			return nil, err
		}
		if err := column.Read(ctx, piece, end-n+half, int(n-half)); err != nil {
			return nil, err
		}
		pieces = append(pieces, piece)
		end -= n
	}
	all := array.New(column.Type)
	for _, piece := range slices.Backward(pieces) {
		all.AppendRange(piece, 0, piece.Len)
	}
	return all, nil
}

func write(path, versionText string) ([]byte, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	batches, err := ipc.NewReader(bytes.NewReader(data))
	if err != nil {
		return nil, err
	}
	version, versionErr := lancefile.ParseVersion(versionText)
	columns, err := array.FromArrow(batches.Schema().Fields()...)
	if err := cmp.Or(versionErr, err); err != nil {
		return nil, err
	}
	var out bytes.Buffer
	var encoder lancefile.Encoder
	writer, err := lancefile.NewFileWriter(&out, version, columns)
	if err != nil {
		return nil, err
	}
	for batches.Next() {
		for i, values := range batches.RecordBatch().Columns() {
			rows := array.New(columns[i])
			rows.AppendArrow(values, 0, values.Len())
			if err := writer.WritePage(&encoder, i, rows); err != nil {
				return nil, err
			}
		}
	}
	if err := batches.Err(); err != nil {
		return nil, err
	}
	_, err = writer.Finish(nil)
	return out.Bytes(), err
}
