package rowset

import "encoding/binary"

// AddSized appends all entries of a sized set to a writer of that form.
// Its fragments must come after those that were added before.
func (w *SetWriter) AddSized(set []byte) error {
	entries := 0
	err := eachSizedEntry(set, func(uint32, []byte) error {
		entries++
		return nil
	})
	if err != nil {
		return err
	}
	w.Entries += entries
	binary.LittleEndian.PutUint32(w.Data[w.start:], uint32(w.Entries))
	w.Data = append(w.Data, set[4:]...)
	return nil
}
