package txn

import (
	"slices"

	"github.com/RoaringBitmap/roaring/v2"
	"google.golang.org/protobuf/proto"

	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
)

// HistoryFile is where a history that is too large for the manifest lies, in its entry's folder.
const HistoryFile = "details.binpb"

const maxInlineHistory = 200 << 10

func (s *state) freshUUID() *pb.UUID {
	id := s.Mark.NewID()
	return &pb.UUID{Uuid: id[:]}
}

func isHistory(entry *pb.IndexMetadata) bool { return entry.Name == table.HistoryName }

// replaceHistory gives the history new content under a fresh uuid, since readers
// cache by that. Without content, it removes the entry.
func (s *state) replaceHistory(content []byte, version int32) error {
	s.Indices = slices.DeleteFunc(s.Indices, isHistory)
	s.HistoryIsExternal = len(content) > maxInlineHistory
	if len(content) == 0 {
		s.History = &table.History{}
		return nil
	}
	entry := &pb.IndexMetadata{Name: table.HistoryName}
	if s.History.Entry != nil {
		entry = proto.CloneOf(s.History.Entry)
	}
	entry.Uuid = s.freshUUID()
	entry.DatasetVersion = s.Head.Version()
	entry.IndexVersion = &version
	entry.CreatedAt = &s.Now
	entry.BaseId, entry.Files = nil, nil
	details := &pb.ReuseDetails{Content: &pb.ReuseDetails_Inline{Inline: content}}
	if s.HistoryIsExternal {
		file := &pb.ExternalFile{Path: HistoryFile, Size: uint64(len(content))}
		details.Content = &pb.ReuseDetails_External{External: file}
	}
	encoded, err := proto.Marshal(details)
	if err != nil {
		return err
	}
	entry.IndexDetails = &pb.Any{TypeUrl: "/lance.table.FragmentReuseIndexDetails", Value: encoded}
	if s.History, err = table.ParseHistory(entry, content); err != nil {
		return err
	}
	fragments := roaring.New()
	for _, transition := range s.History.Transitions() {
		fragments.AddMany(transition.Destinations)
		if version > 0 {
			fragments.AddMany(transition.Sources)
		}
	}
	s.Indices = append(s.Indices, entry)
	entry.FragmentBitmap, err = fragments.ToBytes()
	return err
}
