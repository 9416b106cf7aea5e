if ($are_aligned) {
  const Alignment<true> alignment = {};
  $element;
} else {
  const Alignment<false> alignment = {};
  $element;
}
