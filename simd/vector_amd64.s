//go:build !purego

#include "textflag.h"

// One field of all 64 lanes is 128 bytes: four vectors.
#define EACH_VECTOR(step) step(0); step(32); step(64); step(96)

#define WHOLE_FIELD(at) \
	VMOVDQU at(R8), Y0;  \
	VPSRLW  X14, Y0, Y0; \
	VPAND   Y15, Y0, Y0; \
	VMOVDQU Y0, at(R9)

#define SPLIT_FIELD(at) \
	VMOVDQU at(R8), Y0;       \
	VMOVDQU (128+at)(R8), Y1; \
	VPSRLW  X14, Y0, Y0;      \
	VPSLLW  X13, Y1, Y1;      \
	VPOR    Y1, Y0, Y0;       \
	VPAND   Y15, Y0, Y0;      \
	VMOVDQU Y0, at(R9)

// func unpackVector(dst *[Group]uint16, src *byte, width int)
TEXT ·unpackVector(SB), NOSPLIT, $0-24
	MOVQ         dst+0(FP), DI
	MOVQ         src+8(FP), R8   // the current words
	MOVQ         width+16(FP), CX
	MOVL         $1, AX
	SHLL         CX, AX
	DECL         AX
	VMOVD        AX, X15
	VPBROADCASTW X15, Y15        // the field mask
	XORL         BX, BX          // bits used of the current words
	XORL         DX, DX          // byte position of the field's values

field:
	LEAQ  (DI)(DX*1), R9
	VMOVD BX, X14
	MOVL  $16, AX
	SUBL  BX, AX
	ADDL  CX, BX
	CMPL  BX, $16
	JA    split
	EACH_VECTOR(WHOLE_FIELD)
	JEQ   nextWords
	JMP   nextField

split:
	VMOVD AX, X13
	EACH_VECTOR(SPLIT_FIELD)

nextWords:
	SUBL $16, BX
	ADDQ $128, R8

nextField:
	ADDL $256, DX
	CMPL DX, $2048
	JB   field
	MOVL $128, DX // fields 8 to 15 lie between the first eight
	JEQ  field
	VZEROUPPER
	RET

#define EACH_WORDS(step) step(0, Y0); step(32, Y1); step(64, Y2); step(96, Y3)

#define CLEAR_WORDS(at, words) VPXOR words, words, words

#define ADD_FIELD(at, words) \
	VMOVDQU at(R9), Y4;  \
	VPSLLW  X14, Y4, Y4; \
	VPOR    Y4, words, words

#define STORE_WORDS(at, words) \
	VMOVDQU words, at(DI); \
	VMOVDQU at(R9), words; \
	VPSRLW  X13, words, words

// func packVector(dst *byte, src *[Group]uint16, width int)
TEXT ·packVector(SB), NOSPLIT, $0-24
	MOVQ dst+0(FP), DI
	MOVQ src+8(FP), SI
	MOVQ width+16(FP), CX
	XORL BX, BX           // bits used of the current words
	XORL DX, DX           // byte position of the field's values
	EACH_WORDS(CLEAR_WORDS)

field:
	LEAQ  (SI)(DX*1), R9
	VMOVD BX, X14
	EACH_WORDS(ADD_FIELD)
	MOVL  $16, AX
	SUBL  BX, AX
	ADDL  CX, BX
	CMPL  BX, $16
	JB    nextField
	VMOVD AX, X13
	EACH_WORDS(STORE_WORDS)
	SUBL  $16, BX
	ADDQ  $128, DI

nextField:
	ADDL $256, DX
	CMPL DX, $2048
	JB   field
	MOVL $128, DX
	JEQ  field
	VZEROUPPER
	RET

// Shifting a lane's level to the sign bit and back spreads it over the lane.
#define BLEND(r) \
	VPSLLW  $(15-r), Y0, Y1;                  \
	VPSRAW  $15, Y1, Y1;                      \
	VPOR    (256*(r%8)+128*(r/8))(DI), Y1, Y1; \
	VMOVDQU Y1, (256*(r%8)+128*(r/8))(DI)

#define COUNT_LEVELS(at) \
	MOVQ    at(SI), BX; \
	POPCNTQ BX, BX;     \
	ADDQ    BX, AX

// func blendNullsVector(labels *[Group]uint16, levels *[Group / 8]byte) int
TEXT ·blendNullsVector(SB), NOSPLIT, $0-24
	MOVQ labels+0(FP), DI
	MOVQ levels+8(FP), SI
	XORL AX, AX
	MOVL $4, CX

lanes:
	VMOVDQU (SI), Y0
	COUNT_LEVELS(0); COUNT_LEVELS(8); COUNT_LEVELS(16); COUNT_LEVELS(24)
	BLEND(0); BLEND(1); BLEND(2); BLEND(3); BLEND(4); BLEND(5); BLEND(6); BLEND(7)
	BLEND(8); BLEND(9); BLEND(10); BLEND(11); BLEND(12); BLEND(13); BLEND(14); BLEND(15)
	ADDQ $32, SI
	ADDQ $32, DI
	DECL CX
	JNZ  lanes
	VZEROUPPER
	MOVQ AX, ret+16(FP)
	RET

// func countVector(labels *uint16, n int, label uint16) int
TEXT ·countVector(SB), NOSPLIT, $0-32
	MOVQ         labels+0(FP), SI
	MOVQ         n+8(FP), CX
	MOVWLZX      label+16(FP), AX
	VMOVD        AX, X15
	VPBROADCASTW X15, Y15
	LEAQ         (SI)(CX*2), CX
	VPXOR        Y0, Y0, Y0
	VPXOR        Y1, Y1, Y1
	PCALIGN      $32

labels:
	// A match is -1, so the sums run negative.
	VPCMPEQW (SI), Y15, Y2
	VPCMPEQW 32(SI), Y15, Y3
	VPCMPEQW 64(SI), Y15, Y4
	VPCMPEQW 96(SI), Y15, Y5
	VPADDW   Y2, Y0, Y0
	VPADDW   Y3, Y1, Y1
	VPADDW   Y4, Y0, Y0
	VPADDW   Y5, Y1, Y1
	SUBQ     $-128, SI
	CMPQ     SI, CX
	JB       labels

	VPADDW       Y1, Y0, Y0
	VPCMPEQW     Y1, Y1, Y1
	VPMADDWD     Y1, Y0, Y0 // negates and widens
	VEXTRACTI128 $1, Y0, X1
	VPADDD       X1, X0, X0
	VPHADDD      X0, X0, X0
	VPHADDD      X0, X0, X0
	VMOVD        X0, AX
	VZEROUPPER
	MOVQ         AX, ret+24(FP)
	RET

// func lookupVector(values *uint16, n int, planes *[32]byte) int
TEXT ·lookupVector(SB), NOSPLIT, $0-32
	MOVQ           values+0(FP), SI
	MOVQ           n+8(FP), CX
	MOVQ           planes+16(FP), AX
	VBROADCASTI128 (AX), Y14
	VBROADCASTI128 16(AX), Y15
	VPCMPEQW       Y12, Y12, Y12
	VPSLLW         $15, Y12, Y13 // a set top bit makes the shuffle give zero
	VPXOR          Y0, Y0, Y0

values:
	VMOVDQU (SI), Y1
	VPMAXUW Y1, Y0, Y0
	VPOR    Y13, Y1, Y1
	VPSHUFB Y1, Y14, Y2
	VPSHUFB Y1, Y15, Y3
	VPSLLW  $8, Y3, Y3
	VPOR    Y3, Y2, Y2
	VMOVDQU Y2, (SI)
	ADDQ    $32, SI
	SUBQ    $16, CX
	JNZ     values

	// The highest value is the complement of the lowest complement.
	VEXTRACTI128 $1, Y0, X1
	VPMAXUW      X1, X0, X0
	VPXOR        X12, X0, X0
	VPHMINPOSUW  X0, X0
	VMOVD        X0, AX
	NOTL         AX
	MOVWLZX      AX, AX
	VZEROUPPER
	MOVQ         AX, ret+24(FP)
	RET

// FIND_RUN jumps to run if the 16 labels at SI are one label and nulls. It
// leaves that label in Y1, and all ones in the lanes of Y2 that are null. Y15
// holds all ones. Null is the highest label, so the lower of two is seldom null.
#define FIND_RUN \
	VMOVDQU      (SI), Y0;   \
	VPBROADCASTW (SI), Y1;   \
	VPBROADCASTW 30(SI), Y2; \
	VPMINUW      Y2, Y1, Y1; \
	VPCMPEQW     Y15, Y0, Y2; \
	VPCMPEQW     Y1, Y0, Y3; \
	VPOR         Y2, Y3, Y3; \
	VPMOVMSKB    Y3, AX;     \
	INCL         AX;         \
	JZ           run

// RANK_RUN leaves the label in AX and the number of live rows in BX. Each lane
// of Y4 gets the number of live rows before it, or -1 if it is null.
#define RANK_RUN \
	VPEXTRW    $0, X1, AX;         \
	VPSUBW     Y15, Y2, Y3;        \
	VPMOVMSKB  Y2, BX;             \
	NOTL       BX;                 \
	POPCNTL    BX, BX;             \
	SHRL       $1, BX;             \
	VPSLLDQ    $2, Y3, Y4;         \
	VPADDW     Y4, Y3, Y3;         \
	VPSLLDQ    $4, Y3, Y4;         \
	VPADDW     Y4, Y3, Y3;         \
	VPSLLDQ    $8, Y3, Y4;         \
	VPADDW     Y4, Y3, Y3;         \
	VPSHUFHW   $0xff, X3, X4;      \
	VPUNPCKHQDQ X4, X4, X4;        \
	VPERM2I128 $0x08, Y4, Y4, Y4;  \
	VPADDW     Y4, Y3, Y3;         \
	VPADDW     Y15, Y3, Y3;        \
	VPOR       Y2, Y3, Y4

// The borrow undoes the step when a counter is all ones.
#define TAKE64(i) \
	MOVWLZX (2*i)(SI), AX;  \
	MOVQ    (DX)(AX*8), BX; \
	MOVQ    BX, (8*i)(DI);  \
	ADDQ    $1, BX;         \
	SBBQ    $0, BX;         \
	MOVQ    BX, (DX)(AX*8)

#define TAKE32(i) \
	MOVWLZX (2*i)(SI), AX;  \
	MOVL    (DX)(AX*4), BX; \
	MOVL    BX, (4*i)(DI);  \
	ADDL    $1, BX;         \
	SBBL    $0, BX;         \
	MOVL    BX, (DX)(AX*4)

#define EACH_ROW(take) \
	take(0); take(1); take(2); take(3); take(4); take(5); take(6); take(7); \
	take(8); take(9); take(10); take(11); take(12); take(13); take(14); take(15)

// Adds the counter in Y5 to the widened ranks, except to those that are -1.
#define STORE_RUN(widen, equal, add, ranks, at) \
	widen   ranks, Y6;   \
	equal   Y15, Y6, Y7; \
	add     Y5, Y6, Y6;  \
	VPOR    Y7, Y6, Y6;  \
	VMOVDQU Y6, at(DI)

// func sweep64Vector(dst *uint64, labels *uint16, n int, next *uint64)
TEXT ·sweep64Vector(SB), NOSPLIT, $0-32
	MOVQ     dst+0(FP), DI
	MOVQ     labels+8(FP), SI
	MOVQ     n+16(FP), CX
	MOVQ     next+24(FP), DX
	VPCMPEQW Y15, Y15, Y15
	PCALIGN  $32

rows:
	FIND_RUN
	EACH_ROW(TAKE64)

advance:
	PREFETCHT1 4096(DI)
	PREFETCHT1 4160(DI)
	ADDQ $32, SI
	ADDQ $128, DI
	SUBQ $16, CX
	JNZ  rows
	VZEROUPPER
	RET

run:
	RANK_RUN
	VPBROADCASTQ (DX)(AX*8), Y5
	ADDQ         BX, (DX)(AX*8)
	VEXTRACTI128 $1, Y4, X3
	VPSRLDQ      $8, X4, X1
	VPSRLDQ      $8, X3, X2
	STORE_RUN(VPMOVSXWQ, VPCMPEQQ, VPADDQ, X4, 0)
	STORE_RUN(VPMOVSXWQ, VPCMPEQQ, VPADDQ, X1, 32)
	STORE_RUN(VPMOVSXWQ, VPCMPEQQ, VPADDQ, X3, 64)
	STORE_RUN(VPMOVSXWQ, VPCMPEQQ, VPADDQ, X2, 96)
	JMP          advance

// func sweep32Vector(dst *uint32, labels *uint16, n int, next *uint32)
TEXT ·sweep32Vector(SB), NOSPLIT, $0-32
	MOVQ     dst+0(FP), DI
	MOVQ     labels+8(FP), SI
	MOVQ     n+16(FP), CX
	MOVQ     next+24(FP), DX
	VPCMPEQW Y15, Y15, Y15
	PCALIGN  $32

rows:
	FIND_RUN
	EACH_ROW(TAKE32)

advance:
	ADDQ $32, SI
	ADDQ $64, DI
	SUBQ $16, CX
	JNZ  rows
	VZEROUPPER
	RET

run:
	RANK_RUN
	VPBROADCASTD (DX)(AX*4), Y5
	ADDL         BX, (DX)(AX*4)
	VEXTRACTI128 $1, Y4, X3
	STORE_RUN(VPMOVSXWD, VPCMPEQD, VPADDD, X4, 0)
	STORE_RUN(VPMOVSXWD, VPCMPEQD, VPADDD, X3, 32)
	JMP          advance

DATA  steps<>+0(SB)/8, $0x0706050403020100
DATA  steps<>+8(SB)/8, $0x0F0E0D0C0B0A0908
GLOBL steps<>(SB), RODATA|NOPTR, $16
DATA  sixteens<>+0(SB)/8, $0x1010101010101010
GLOBL sixteens<>(SB), RODATA|NOPTR, $8

// func sweepRuns64Vector(dst *uint64, last int, labels *uint16, lengths *byte, n int, next *uint64) (runs, rows int)
TEXT ·sweepRuns64Vector(SB), NOSPLIT, $0-64
	MOVQ dst+0(FP), DI
	MOVQ labels+16(FP), SI
	MOVQ lengths+24(FP), R8
	MOVQ next+40(FP), DX
	XORL CX, CX
	XORL R9, R9
	VPMOVZXBQ steps<>+0(SB), Y8
	VPMOVZXBQ steps<>+4(SB), Y9
	VPMOVZXBQ steps<>+8(SB), Y10
	VPMOVZXBQ steps<>+12(SB), Y11
	VPMOVZXBQ sixteens<>(SB), Y12
	PCALIGN $32

run:
	MOVWLZX      (SI)(CX*2), AX
	MOVBLZX      (R8)(CX*1), BX
	VPBROADCASTQ (DX)(AX*8), Y0
	ADDQ         BX, (DX)(AX*8)
	LEAQ         (DI)(R9*8), R10
	ADDQ         BX, R9

rows:
	VPADDQ  Y8, Y0, Y1
	VMOVDQU Y1, (R10)
	VPADDQ  Y9, Y0, Y1
	VMOVDQU Y1, 32(R10)
	VPADDQ  Y10, Y0, Y1
	VMOVDQU Y1, 64(R10)
	VPADDQ  Y11, Y0, Y1
	VMOVDQU Y1, 96(R10)
	VPADDQ  Y12, Y0, Y0
	ADDQ    $128, R10
	SUBL    $16, BX
	JA      rows
	INCQ    CX
	CMPQ    R9, last+8(FP)
	JA      done
	CMPQ    CX, n+32(FP)
	JB      run

done:
	VZEROUPPER
	MOVQ CX, runs+48(FP)
	MOVQ R9, rows+56(FP)
	RET

// func sweepRuns32Vector(dst *uint32, last int, labels *uint16, lengths *byte, n int, next *uint32) (runs, rows int)
TEXT ·sweepRuns32Vector(SB), NOSPLIT, $0-64
	MOVQ dst+0(FP), DI
	MOVQ labels+16(FP), SI
	MOVQ lengths+24(FP), R8
	MOVQ next+40(FP), DX
	XORL CX, CX
	XORL R9, R9
	VPMOVZXBD steps<>+0(SB), Y8
	VPMOVZXBD steps<>+8(SB), Y9
	VPMOVZXBD sixteens<>(SB), Y12
	PCALIGN $32

run:
	MOVWLZX      (SI)(CX*2), AX
	MOVBLZX      (R8)(CX*1), BX
	VPBROADCASTD (DX)(AX*4), Y0
	ADDL         BX, (DX)(AX*4)
	LEAQ         (DI)(R9*4), R10
	ADDQ         BX, R9

rows:
	VPADDD  Y8, Y0, Y1
	VMOVDQU Y1, (R10)
	VPADDD  Y9, Y0, Y1
	VMOVDQU Y1, 32(R10)
	VPADDD  Y12, Y0, Y0
	ADDQ    $64, R10
	SUBL    $16, BX
	JA      rows
	INCQ    CX
	CMPQ    R9, last+8(FP)
	JA      done
	CMPQ    CX, n+32(FP)
	JB      run

done:
	VZEROUPPER
	MOVQ CX, runs+48(FP)
	MOVQ R9, rows+56(FP)
	RET

// func increaseVector(before, after *uint32, n int) (sum, fallen uint64)
TEXT ·increaseVector(SB), NOSPLIT, $0-40
	MOVQ  before+0(FP), SI
	MOVQ  after+8(FP), DI
	MOVQ  n+16(FP), CX
	XORL  AX, AX
	VPXOR Y0, Y0, Y0       // the sums
	VPXOR Y1, Y1, Y1       // zero while no count has fallen
	VPXOR Y15, Y15, Y15

counts:
	VMOVDQU  (SI)(AX*4), Y2
	VMOVDQU  (DI)(AX*4), Y3
	VPMAXUD  Y2, Y3, Y4
	VPXOR    Y3, Y4, Y4
	VPOR     Y4, Y1, Y1
	VPSUBD   Y2, Y3, Y3
	VPSRLQ   $32, Y3, Y2
	VPBLENDD $0xAA, Y15, Y3, Y3
	VPADDQ   Y2, Y3, Y3
	VPADDQ   Y3, Y0, Y0
	ADDQ     $8, AX
	CMPQ     AX, CX
	JB       counts

	VEXTRACTI128 $1, Y0, X2
	VPADDQ       X2, X0, X0
	VPSRLDQ      $8, X0, X2
	VPADDQ       X2, X0, X0
	VMOVQ        X0, AX
	XORL         BX, BX
	VPTEST       Y1, Y1
	SETNE        BX
	VZEROUPPER
	MOVQ         AX, sum+24(FP)
	MOVQ         BX, fallen+32(FP)
	RET

// func locateVector(rows *uint32, addresses *uint64, n int, spans *Span, mask int, table *byte, entrySize int) int
TEXT ·locateVector(SB), NOSPLIT, $0-64
	MOVQ    rows+0(FP), DI
	MOVQ    addresses+8(FP), SI
	MOVQ    n+16(FP), CX
	MOVQ    spans+24(FP), R8
	MOVQ    mask+32(FP), R9
	MOVQ    table+40(FP), R10
	MOVQ    entrySize+48(FP), R12
	XORL    AX, AX
	PCALIGN $32

address:
	MOVL       4(SI)(AX*8), DX
	MOVQ       (SI)(AX*8), BX
	ANDQ       R9, DX
	ADDQ       DX, DX
	SUBQ       (R8)(DX*8), BX
	MOVL       8(R8)(DX*8), R11
	CMPQ       BX, R11
	JAE        done
	ADDL       12(R8)(DX*8), BX
	MOVL       BX, (DI)(AX*4)
	IMULQ      R12, BX
	PREFETCHT1 (R10)(BX*1)
	INCQ       AX
	CMPQ       AX, CX
	JB         address

done:
	MOVQ AX, ret+56(FP)
	RET

// func gatherVector(dst *uint64, rows *uint32, n int, table *byte, last, entrySize int, shifts *uint64, pageBits uint, next *uint64) int
TEXT ·gatherVector(SB), NOSPLIT, $0-80
	MOVQ entrySize+40(FP), R12
	MOVQ R12, CX
	SHLQ $3, CX
	MOVL $1, R13
	SHLQ CX, R13
	DECQ R13                   // an entry of all ones
	MOVQ dst+0(FP), DI
	MOVQ rows+8(FP), SI
	MOVQ n+16(FP), R8
	MOVQ table+24(FP), R9
	MOVQ shifts+48(FP), R10
	MOVQ pageBits+56(FP), CX
	MOVQ next+64(FP), R11
	LEAQ (DI)(R8*8), R14
	XORL AX, AX
	PCALIGN $32

row:
	MOVL       (SI)(AX*4), BX
	IMULQ      R12, BX
	CMPQ       BX, last+32(FP)
	JA         done
	MOVL       (R9)(BX*1), BX
	ANDL       R13, BX
	MOVQ       BX, DX
	SHRQ       CX, DX
	ADDQ       (R10)(DX*8), BX
	MOVQ       BX, (DI)(AX*8)
	PREFETCHT1 (R11)(AX*8)
	PREFETCHT1 (R14)(AX*8)
	INCQ       AX
	CMPQ       AX, R8
	JB         row

done:
	MOVQ AX, ret+72(FP)
	RET
