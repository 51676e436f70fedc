package numfile

import (
	"bytes"
	"io"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"

	"github.com/apache/arrow-go/v18/parquet"
	"github.com/apache/arrow-go/v18/parquet/compress"
	"github.com/apache/arrow-go/v18/parquet/file"
	"github.com/klauspost/compress/s2"
	"github.com/klauspost/compress/snappy"

	"github.com/rowremap/remap/internal/mem"
)

// translated returns addresses like those that bench's whole commands write: in 1,000 fragments of 50,000 rows, with
// an eighth deleted.
func translated(count int) []uint64 {
	rng := rand.New(rand.NewPCG(1, 2))
	addresses := make([]uint64, count)
	for i := range addresses {
		addresses[i] = (100+rng.Uint64N(1000))<<32 | rng.Uint64N(50_000)
		if rng.IntN(8) == 0 {
			addresses[i] = Null
		}
	}
	return addresses
}

func reportPerAddress(b *testing.B, addresses, size int) {
	b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*addresses), "ns/address")
	b.ReportMetric(8*float64(size)/float64(addresses), "bits/address")
}

// BenchmarkSnappy compresses one page.
func BenchmarkSnappy(b *testing.B) {
	page := slices.DeleteFunc(translated(rowsPerPage), func(address uint64) bool { return address == Null })
	var ours addressCompressor
	for _, side := range []struct {
		name     string
		compress func(buffer []byte) []byte
	}{
		{"remap", func(buffer []byte) []byte { return ours.compress(buffer, nil, page) }},
		{"s2", func(buffer []byte) []byte { return s2.EncodeSnappy(buffer, mem.Bytes(page)) }},
		{"snappy", func(buffer []byte) []byte { return snappy.Encode(buffer, mem.Bytes(page)) }},
	} {
		b.Run(side.name, func(b *testing.B) {
			buffer := make([]byte, 16*len(page))
			size := 0
			for b.Loop() {
				size = len(side.compress(buffer))
			}
			reportPerAddress(b, len(page), size)
		})
	}
}

// BenchmarkParquet writes one row group.
func BenchmarkParquet(b *testing.B) {
	addresses := translated(rowsPerGroup)
	library := func(codec compress.Compression) func(io.Writer, []uint64) error {
		return func(out io.Writer, addresses []uint64) error { return writeWithLibrary(out, addresses, codec) }
	}
	for _, side := range []struct {
		name  string
		write func(io.Writer, []uint64) error
	}{
		{"remap", writeWithOurs},
		{"library", library(compress.Codecs.Snappy)},
		{"library-uncompressed", library(compress.Codecs.Uncompressed)},
	} {
		b.Run(side.name, func(b *testing.B) {
			var out bytes.Buffer
			for b.Loop() {
				out.Reset()
				if err := side.write(&out, addresses); err != nil {
					b.Fatal(err)
				}
			}
			reportPerAddress(b, len(addresses), out.Len())
		})
	}
}

func writeWithOurs(out io.Writer, addresses []uint64) error {
	w, err := newParquetWriter(out)
	if err != nil {
		return err
	}
	if err := w.Write(addresses); err != nil {
		return err
	}
	return w.Close()
}

func writeWithLibrary(out io.Writer, addresses []uint64, codec compress.Compression) error {
	root := must(parquetSchema())
	properties := parquet.NewWriterProperties(parquet.WithDictionaryDefault(false), parquet.WithCompression(codec))
	w := file.NewParquetWriter(out, root, file.WithWriterProps(properties))
	column := must(must(w.AppendRowGroupChecked()).NextColumn()).(*file.Int64ColumnChunkWriter)
	values := make([]int64, 0, rowsPerPage)
	levels := make([]int16, rowsPerPage)
	for part := range slices.Chunk(addresses, rowsPerPage) {
		values = values[:0]
		clear(levels)
		for i, address := range part {
			if address != Null {
				values = append(values, int64(address))
				levels[i] = 1
			}
		}
		if _, err := column.WriteBatch(values, levels[:len(part)], nil); err != nil {
			return err
		}
	}
	return w.Close()
}

// BenchmarkText reads addresses. Lines of digits alone pass by encoding/csv, which a comma after each prevents.
func BenchmarkText(b *testing.B) {
	addresses := slices.DeleteFunc(translated(1<<18), func(address uint64) bool { return address == Null })
	for _, form := range []struct{ name, header, afterAddress string }{
		{"digits", "", "\n"},
		{"one-column", "_rowaddr,\n", ",\n"},
		{"three-columns", "_rowaddr,day,city\n", ",2026-01-02,Lima\n"},
		{"quoted", "_rowaddr,day,city\n", ",\"2026-01-02\",\"Lima, Peru\"\n"},
	} {
		text := []byte(form.header)
		for _, address := range addresses {
			text = strconv.AppendUint(text, address, 10)
			text = append(text, form.afterAddress...)
		}
		b.Run(form.name, func(b *testing.B) {
			buffer := make([]uint64, 1<<16)
			for b.Loop() {
				in := Input{Kind: Addresses, Path: "-", Stdin: bytes.NewReader(text)}
				if err := Read(b.Context(), in, buffer, func([]uint64) error { return nil }); err != nil {
					b.Fatal(err)
				}
			}
			reportPerAddress(b, len(addresses), len(text))
		})
	}
}
